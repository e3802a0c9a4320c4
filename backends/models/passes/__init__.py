"""The default passes over ONNX models.

Each changes the model in place through the `Editor`, which records the rewrite and its reason for the viewer. They may
import the editor, the facts and the tables of operators from `models/`, and not its pipeline.
"""
