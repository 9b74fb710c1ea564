"""The attributes that become flags of `postlink optimize`."""

OPTIMIZE_ATTRS = {
    "flags": attr.string_list(doc = "More flags of `postlink optimize`."),
    "min_match": attr.int(doc = "Fail if less than this percentage of the profile fits the binary."),
    "reorder_data": attr.string_list(doc = "Data sections to reorder by heat, such as .data and .bss."),
    "skip_funcs": attr.string_list(doc = "Regular expressions for functions to leave alone."),
    "verify": attr.bool(doc = "Check the rewrite with `postlink verify`.", default = True),
}

def optimize_flags(attrs):
    """Returns the flags for a rule that has OPTIMIZE_ATTRS.

    Args:
        attrs: Its ctx.attr.

    Returns:
        A list of strings.
    """
    flags = ["--verify" if attrs.verify else "--verify=false"]
    if attrs.min_match:
        flags.append("--min-match={}".format(attrs.min_match))
    if attrs.reorder_data:
        flags.append("--reorder-data=" + ",".join(attrs.reorder_data))
    return flags + ["--skip-funcs=" + pattern for pattern in attrs.skip_funcs] + attrs.flags
