"""An emulator for hundreds to thousands of unknowns, which learns where each output is sensitive."""
