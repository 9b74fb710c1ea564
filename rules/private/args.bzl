"""Carries a binary's `args` over to the rule that wraps it.

No provider holds them: `bazel run` reads the attribute of the very target that it runs. That
attribute expands Make variables, though, and a dependency can define one.
"""

load(":runfiles.bzl", "expand_locations")

INHERITED_ARGS = "$(POSTLINK_INHERITED_ARGS)"

_ArgsInfo = provider(doc = "A target's `args`.", fields = {"variables": "dict: the Make variables that spell them."})

def _list(attrs, name):
    """Any rule may be wrapped, and its attribute of this name may be of any type."""
    value = getattr(attrs, name, [])
    return value if type(value) == "list" else []

def make_variables(attrs):
    """Returns the Make variables that a rule's `toolchains` define."""
    return {
        name: value
        for toolchain in _list(attrs, "toolchains")
        if platform_common.TemplateVariableInfo in toolchain
        for name, value in toolchain[platform_common.TemplateVariableInfo].variables.items()
    }

def named_targets(attrs):
    """Returns the targets whose locations a rule's `args` and `env` may name."""
    return [
        target
        for name in ["data", "deps", "srcs"]
        for target in _list(attrs, name)
        if type(target) == "Target"
    ]

def _args_aspect_impl(_target, ctx):
    attrs = ctx.rule.attr
    named, variables = named_targets(attrs), make_variables(attrs)
    args = " ".join([expand_locations(ctx, arg, named) for arg in _list(attrs, "args")])

    # Another postlink_binary has defined the variable already.
    variables["POSTLINK_INHERITED_ARGS"] = args.replace(INHERITED_ARGS, variables.get("POSTLINK_INHERITED_ARGS", ""))
    return [_ArgsInfo(variables = variables)]

_args_aspect = aspect(implementation = _args_aspect_impl)

def _inherited_args_impl(ctx):
    binary = ctx.attr.binary
    inherits = _ArgsInfo in binary and ctx.attr.replacement == [INHERITED_ARGS]
    return [platform_common.TemplateVariableInfo(
        binary[_ArgsInfo].variables if inherits else {"POSTLINK_INHERITED_ARGS": ""},
    )]

inherited_args = rule(
    implementation = _inherited_args_impl,
    attrs = {
        "binary": attr.label(mandatory = True, allow_files = True, aspects = [_args_aspect]),
        "replacement": attr.string_list(doc = "The wrapper's own `args`. Only a default tells None in a select from [].", default = [INHERITED_ARGS]),
    },
)
