"""Rules that keep a stored profile fresh."""

load("@bazel_skylib//lib:shell.bzl", "shell")
load(":link.bzl", "link_aspect", "package_of", "prepare")
load(":profile.bzl", "profile_for", "profiles_of")
load(":providers.bzl", "PostlinkProfileInfo")
load(":replay.bzl", "EXEC_GROUPS", "TOOLCHAINS")
load(":runfiles.bzl", "runfiles_of")
load(":tests.bzl", "OWN_TAG")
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
# Debug information has no part in that once the profile is read.
_TEST_PRELUDE = """\
failed=0
check() {
  name=$1 binary=$2 profile=$3 index=$4 package=$5
  printf '%s:\\n' "$name"
  "$postlink" optimize "$binary" --index="$index" -p "$profile" --min-match="$min_match" --dwp="$package" --strip-debug -o "$TEST_TMPDIR/out" && return
  failed=1
  "$postlink" profile diff "$binary" "$profile" --index="$index" || true
}
"""

def script(ctx, text, files):
    """Returns the providers of a rule that runs a shell script, with files in its runfiles."""
    out = ctx.actions.declare_file(ctx.label.name + ".sh")
    ctx.actions.write(out, "#!/bin/sh\nset -eu\n" + text, is_executable = True)
    return [DefaultInfo(executable = out, runfiles = ctx.runfiles(files))]

def _line(*words):
    return " ".join([shell.quote(word) for word in words]) + "\n"

def _without_profile(ctx):
    """For a branch of a select that is None."""
    return script(ctx, _line("echo", "{} has no profile in this configuration.".format(ctx.label)), [])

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
    return script(ctx, _UPDATE_PRELUDE + "".join([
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

def _checked_binaries(ctx):
    """Returns the binary, the listed libraries, and as they are the others in its runfiles that have a profile.

    Each is a file name, the File to optimize, and its index and package or None.
    """
    checked = []
    for target in [ctx.attr.binary] + ctx.attr.shared_libraries:
        prepared = prepare(ctx, target)
        checked.append((prepared.original.basename, prepared.binary, prepared.index, package_of(target)))
    unlisted = {name: True for name in profiles_of(ctx.attr.profile) if name not in [binary[0] for binary in checked]}
    return checked + [
        (file.basename, file, None, None)
        for file in runfiles_of(ctx, [ctx.attr.binary]).files.to_list()
        if unlisted.pop(file.basename, False)
    ]

def _test_impl(ctx):
    if not ctx.attr.profile:
        return _without_profile(ctx)
    tool = find_tools(ctx.toolchains).postlink
    lines, files = [], [tool]
    for name, binary, index, package in _checked_binaries(ctx):
        inputs = [binary, profile_for(ctx.attr.profile, name, is_main = not lines), index, package]
        files += [file for file in inputs if file]
        lines.append(_line("check", name, *["./" + file.short_path if file else "" for file in inputs]))
    settings = "postlink={} min_match={}\n".format(shell.quote("./" + tool.short_path), ctx.attr.min_match)
    return script(ctx, settings + _TEST_PRELUDE + "".join(lines) + "exit $failed\n", files)

_postlink_profile_test = rule(
    implementation = _test_impl,
    attrs = {
        "binary": attr.label(mandatory = True, allow_files = True, aspects = [link_aspect]),
        "min_match": attr.int(),
        "profile": attr.label(allow_files = True),
        "shared_libraries": attr.label_list(allow_files = True, aspects = [link_aspect]),
    },
    exec_groups = EXEC_GROUPS,
    test = True,
    toolchains = TOOLCHAINS,
)

def _only_when_enabled(kwargs):
    return kwargs | {"target_compatible_with": (kwargs.get("target_compatible_with") or []) + select({
        ENABLED: [],
        "//conditions:default": [Label("@platforms//:incompatible")],
    })}

def test_attributes(size, kwargs):
    """Adds to a macro's attributes what all our tests have."""
    return _only_when_enabled({"size": size} | kwargs | {"tags": list(kwargs.get("tags") or []) + [OWN_TAG]})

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
        **kwargs: `shared_libraries`, as in postlink_binary, and the attributes that all tests have.
    """
    _postlink_profile_test(name = name, binary = binary, profile = profile, min_match = min_match, **test_attributes("small", kwargs))
