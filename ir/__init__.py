"""The intermediate representation: graphs, their text form, their rules and their meaning.

A graph is typed, in SSA form and immutable in its values. `verifier` says whether one is well formed, and `interpreter`
defines what it computes. This folder may import nothing else of the project.
"""

from tracer.ir.graph import Graph, IRError, Node, Value
from tracer.ir.interpreter import run
from tracer.ir.parser import parse
from tracer.ir.printer import to_text
from tracer.ir.verifier import verify

__all__ = ["Graph", "IRError", "Node", "Value", "parse", "run", "to_text", "verify"]
