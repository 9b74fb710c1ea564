"""postlink_link_check: fails the build when the hook misses a binary that it lists."""

load(":link.bzl", "find_link")
load(":link_flags.bzl", "LINK_FLAGS", "hooks_aspect", "hooks_in")

def _why_missed(link, flag):
    if not link:
        return "it has no C++ link action"
    argv = link.argv
    if flag not in argv:
        if "-shared" in argv:
            return "Bazel leaves link_extra_libs out of shared libraries"
        return "the hook is not on its link line; set both link_extra_libs flags, and load cc_binary from rules_cc"
    for arg in argv[argv.index(flag) + 1:]:
        if arg.startswith("--ld-path=") or arg == "-wrapper":
            return "a later {} overrides the hook".format(arg)
    return None

def _link_check_impl(target, ctx):
    for hook in [hook for value in ctx.attr._flags for hook in hooks_in(value)]:
        if target.label in hook.binaries:
            reason = _why_missed(find_link(target), hook.flag)
            if reason:
                fail("{} is listed in {} but would not be optimized: {}. postlink_binary has no such limit.".format(target.label, hook.label, reason))
    return []

postlink_link_check = aspect(
    implementation = _link_check_impl,
    doc = "For --aspects, beside the link_extra_libs flags. It adds no actions.",
    attr_aspects = ["*"],
    attrs = {"_flags": attr.label_list(default = LINK_FLAGS, aspects = [hooks_aspect])},
)
