"""Imports every file of this folder that registers lowerings or stand-ins."""
