"""Finds the hooks that the link_extra_libs flags lead to."""

LINK_FLAGS = [Label("@bazel_tools//tools/cpp:link_extra_libs"), Label("@rules_cc//:link_extra_libs")]

HookInfo = provider(
    doc = "What the checks need to know of a postlink_link_hook.",
    fields = {
        "binaries": "dict: the Labels of the listed binaries, as keys.",
        "flag": "string: the argument of a link that brings in the hook.",
        "label": "Label: the hook.",
    },
)

_HooksInfo = provider(doc = "The hooks that a library is or depends on.", fields = {"hooks": "list of HookInfo."})

def hooks_in(target):
    """Returns the HookInfos behind a value of an attribute that has hooks_aspect."""
    return target[_HooksInfo].hooks if _HooksInfo in target else []

# A workspace that already uses a flag adds the hook to the library that it names.
_ATTRS = ["deps", "implementation_deps"]

def _hooks_aspect_impl(target, ctx):
    if HookInfo in target:
        return [_HooksInfo(hooks = [target[HookInfo]])]
    hooks = {hook.label: hook for name in _ATTRS for dep in getattr(ctx.rule.attr, name, []) for hook in hooks_in(dep)}
    return [_HooksInfo(hooks = hooks.values())]

hooks_aspect = aspect(implementation = _hooks_aspect_impl, attr_aspects = _ATTRS)
