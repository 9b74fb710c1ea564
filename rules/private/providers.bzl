"""What the rules hand to each other and to users' rules."""

PostlinkInfo = provider(
    doc = "The outputs of a postlink_binary. All but `binary` are None when the step is turned off.",
    fields = {
        "binary": "File: the optimized binary.",
        "index": "File: the symbol index of `input`.",
        "input": "File: the binary that was optimized, as linked with its relocations.",
        "profile": "File: the profile that was applied.",
        "report": "File: the report, in JSON.",
    },
)

PostlinkProfileInfo = provider(
    doc = "The outputs of a postlink_profile.",
    fields = {
        "libraries": "dict of File: the profiles of shared libraries, by the library's file name.",
        "profile": "File or None: the program's profile.",
    },
)

StandInInfo = provider(
    doc = "What a postlink_binary replaces. It is private to the rules.",
    fields = {"optimized": "dict: the optimized Files by the plain ones, the binary first. Empty if nothing is optimized."},
)
