"""A rule that builds a binary in another configuration."""

_COPT = "//command_line_option:copt"

_elsewhere = transition(implementation = lambda _settings, _attr: {_COPT: ["-DELSEWHERE"]}, inputs = [], outputs = [_COPT])

def _reconfigured_impl(ctx):
    out = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.symlink(output = out, target_file = ctx.file.binary)
    return [DefaultInfo(files = depset([out]))]

reconfigured = rule(implementation = _reconfigured_impl, attrs = {"binary": attr.label(allow_single_file = True, cfg = _elsewhere)})
