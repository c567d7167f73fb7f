"""Folders that deploy a model: for a C++ program, or for Triton Inference Server."""
