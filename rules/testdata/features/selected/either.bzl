"""A short way to write a select."""

def or_none(condition, value):
    return select({condition: value, "//conditions:default": None})
