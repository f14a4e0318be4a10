"""The files of PEST and PEST++, as the PEST++ manual defines them (PEST++ Development Team 2023, version 5.2)."""
