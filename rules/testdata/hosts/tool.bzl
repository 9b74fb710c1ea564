"""Shows which postlink a target's execution platform gets."""

_TYPE = "@postlink//rules:toolchain_type"

def _resolved_tool_impl(ctx):
    out = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.symlink(output = out, target_file = ctx.toolchains[_TYPE].postlink)
    return [DefaultInfo(files = depset([out]))]

resolved_tool = rule(implementation = _resolved_tool_impl, toolchains = [_TYPE])
