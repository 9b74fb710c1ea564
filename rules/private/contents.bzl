"""What a binary gets from its libraries that no provider tells."""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

ContentsInfo = provider(
    doc = "Files of a target and of the code that it depends on.",
    fields = {
        "data": "depset of File: what their `data` attributes name.",
        "dwo": "depset of File: the debug information that --fission splits off.",
    },
)

_CODE_ATTRS = ["deps", "implementation_deps"]

def _targets(attrs, names):
    """Any rule may be wrapped, and its attributes of these names may be of any type."""
    lists = [getattr(attrs, name, None) for name in names]
    return [value for values in lists if type(values) == "list" for value in values if type(value) == "Target"]

def _only_dwo(depsets):
    return [file for files in depsets for file in files.to_list() if file.extension == "dwo"]

def _dwo_files(target, deps):
    # A cc_binary knows them all, also those of its implicit dependencies.
    packed = _only_dwo([action.inputs for action in target.actions if action.mnemonic in ["CcGenerateDwp", "CcGenerateIntermediateDwp"]])
    if packed:
        return depset(packed)

    # Where code is compiled both ways, a shared library has the position-independent one.
    own = _only_dwo([action.outputs for action in target.actions])
    return depset([file for file in own if ".pic." in file.basename] or own, transitive = [dep.dwo for dep in deps])

def _contents_aspect_impl(target, ctx):
    deps = [dep[ContentsInfo] for dep in _targets(ctx.rule.attr, _CODE_ATTRS) if ContentsInfo in dep]
    return [ContentsInfo(
        data = depset(transitive = [data[DefaultInfo].files for data in _targets(ctx.rule.attr, ["data"])] + [dep.data for dep in deps]),
        dwo = _dwo_files(target, deps),
    )]

contents_aspect = aspect(
    implementation = _contents_aspect_impl,
    attr_aspects = _CODE_ATTRS,
    # So that it sees the code that aspects such as cc_proto_library's compile.
    required_aspect_providers = [CcInfo],
)
