"""Rules that keep a stored profile fresh."""

load("@bazel_skylib//lib:shell.bzl", "shell")
load(":link.bzl", "EXEC_GROUPS", "TOOLCHAINS", "link_aspect", "prepare")
load(":profile.bzl", "profile_for", "profiles_of")
load(":providers.bzl", "PostlinkProfileInfo")
load(":tool.bzl", "find_tools")
load(":toolchain.bzl", "ENABLED")

_UPDATE_PRELUDE = """\
: "${BUILD_WORKSPACE_DIRECTORY:?start this with bazel run}"
update() {
  stored=$BUILD_WORKSPACE_DIRECTORY/$2
  mkdir -p "$(dirname "$stored")"
  cat "./$1" >"$stored.new"
  mv "$stored.new" "$stored"
  printf 'Wrote %s\\n' "$2"
}
"""

# optimize judges, so that the test and a release with the same min_match always agree.
_TEST = """\
min_match=$1 postlink=$2 binary=$3 index=$4 profile=$5
"$postlink" optimize "$binary" --index "$index" -p "$profile" --min-match="$min_match" -o "$TEST_TMPDIR/out" && exit
"$postlink" profile diff "$binary" "$profile" --index "$index"
exit 1
"""

def _script(ctx, text, files):
    script = ctx.actions.declare_file(ctx.label.name + ".sh")
    ctx.actions.write(script, "#!/bin/sh\nset -eu\n" + text, is_executable = True)
    return [DefaultInfo(executable = script, runfiles = ctx.runfiles(files))]

def _line(*words):
    return " ".join([shell.quote(word) for word in words]) + "\n"

def _without_profile(ctx):
    """For a branch of a select that is None."""
    return _script(ctx, _line("echo", "{} has no profile in this configuration.".format(ctx.label)), [])

def _update_impl(ctx):
    if not ctx.attr.profile:
        return _without_profile(ctx)
    if ctx.label.workspace_name:
        fail("only profiles of the main repository can be updated")
    if ctx.attr.out.startswith("/") or ".." in ctx.attr.out.split("/"):
        fail("out must be a path inside the package, not " + ctx.attr.out)
    out = (ctx.label.package + "/" + ctx.attr.out).removeprefix("/")
    folder = "".join(out.rpartition("/")[:2])
    profiles = profiles_of(ctx.attr.profile)
    return _script(ctx, _UPDATE_PRELUDE + "".join([
        _line("update", file.short_path, folder + library + ".profile" if library and len(profiles) > 1 else out)
        for library, file in profiles.items()
    ]), profiles.values())

_postlink_profile_update = rule(
    implementation = _update_impl,
    attrs = {
        "out": attr.string(mandatory = True),
        "profile": attr.label(providers = [PostlinkProfileInfo]),
    },
    executable = True,
)

def _test_impl(ctx):
    if not ctx.attr.profile:
        return _without_profile(ctx)
    tool = find_tools(ctx.toolchains).postlink
    prepared = prepare(ctx, ctx.attr.binary)
    profile = profile_for(ctx.attr.profile, prepared.original.basename, is_main = True)
    files = [tool, prepared.binary, prepared.index, profile]
    return _script(ctx, _line("set", "--", str(ctx.attr.min_match), *["./" + file.short_path for file in files]) + _TEST, files)

_postlink_profile_test = rule(
    implementation = _test_impl,
    attrs = {
        "binary": attr.label(mandatory = True, allow_files = True, aspects = [link_aspect]),
        "min_match": attr.int(),
        "profile": attr.label(allow_files = True),
    },
    exec_groups = EXEC_GROUPS,
    test = True,
    toolchains = TOOLCHAINS,
)

def _only_when_enabled(kwargs):
    return kwargs | {"target_compatible_with": kwargs.get("target_compatible_with", []) + select({
        ENABLED: [],
        "//conditions:default": [Label("@platforms//:incompatible")],
    })}

def postlink_profile_update(name, profile, out, **kwargs):
    """On `bazel run`, writes a profile into the source tree.

    Args:
        name: The name of the target.
        profile: A postlink_profile.
        out: The file to write, relative to the package. Libraries' profiles go beside it.
        **kwargs: The attributes that all binaries have.
    """
    _postlink_profile_update(name = name, profile = profile, out = out, **_only_when_enabled(kwargs))

def postlink_profile_test(name, binary, profile, min_match = 80, **kwargs):
    """Fails when a stored profile has gone too stale.

    Args:
        name: The name of the test.
        binary: The program or library, as it is built today.
        profile: A postlink_profile or a stored profile.
        min_match: The percentage of the profile's counts that must still fit.
        **kwargs: The attributes that all tests have.
    """
    _postlink_profile_test(name = name, binary = binary, profile = profile, min_match = min_match, **_only_when_enabled({"size": "small"} | kwargs))
