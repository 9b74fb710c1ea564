"""Programs as the rules of scripting languages make them."""

def _launcher_impl(ctx):
    out = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.symlink(output = out, target_file = ctx.file.src, is_executable = True)

    # Like a virtual environment's link to its interpreter, it leads somewhere only in runfiles.
    link = ctx.actions.declare_symlink(ctx.label.name + ".link")
    ctx.actions.symlink(output = link, target_path = "../" + ctx.file.src.short_path)
    return [DefaultInfo(executable = out, files = depset([out, ctx.file.src]), runfiles = ctx.runfiles([link, ctx.file.src]))]

launcher = rule(
    implementation = _launcher_impl,
    doc = "A program with two default outputs, as a sh_binary has.",
    attrs = {"src": attr.label(allow_single_file = True)},
    executable = True,
)
