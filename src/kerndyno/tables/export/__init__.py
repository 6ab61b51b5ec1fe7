"""A table as source code. A new form is a module here with `write(contents) -> str`, and a line in `FORMS`."""

# The module that writes each suffix. It is imported on use, since a program that only looks up never needs it.
FORMS = {
    ".py": "python",
    **dict.fromkeys((".h", ".hpp", ".cuh"), "c"),
    ".rs": "rust",
    ".cmake": "cmake",
}
# At the head of each, so that only generated files are ever written over.
MARK = "A dispatch table made by kerndyno."
# Right below it, in a table that must not replace a whole one.
FAILURE_MARK = "It is incomplete: some listed cases had no valid config."
