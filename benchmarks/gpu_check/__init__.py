"""Run the whole service on a GPU, and check what only a real card can show.

It runs from the checkout, installs nothing and needs no network. docs/gpu.md describes it.
"""
