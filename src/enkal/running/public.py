"""The names that this layer gives to `enkal`."""

from enkal.core.run_table import RunTable
from enkal.jobs import ModelError
from enkal.programs.outputs import Output
from enkal.programs.program import Program
from enkal.programs.rules import FailIf
from enkal.running.predict import predict
from enkal.running.run import Run
from enkal.running.solve import finish, optimize, sample

__all__ = ["FailIf", "ModelError", "Output", "Program", "Run", "RunTable", "finish", "optimize", "predict", "sample"]
