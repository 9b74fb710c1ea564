"""Gives optimized libraries the runfiles paths of the plain ones, as ordinary files.

Packaging rules may read only `runfiles.files`, where a file's path is its path below the output
folder. Two files can share that only if their configurations differ. So each postlink_binary has a
configuration of its own, in which nothing is built but links to its libraries.
"""

load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load(":runfiles.bzl", "solib_path")

LibrariesInfo = provider(
    doc = "The optimized shared libraries of a postlink_binary.",
    fields = {
        "linking": "dict: the `linking_arguments`, so that no toolchain is analyzed again in the links' configuration.",
        "optimized": "dict: for the File of each plain library, the optimized one.",
        "packages": "list of File: their .dwp files.",
        "replaced": "dict: for each runfile that is a plain library or a link to one, the File to use instead.",
        "results": "list of PostlinkInfo: one for each library.",
    },
)

NO_LIBRARIES = LibrariesInfo(linking = {}, optimized = {}, packages = [], replaced = {}, results = [])

_OWNER = str(Label("//rules/private:links_of"))

def _enter_impl(_settings, attr):
    return {_OWNER: attr.owner}

def _leave_impl(_settings, _attr):
    return {_OWNER: ""}

_enter = transition(implementation = _enter_impl, inputs = [], outputs = [_OWNER])
_leave = transition(implementation = _leave_impl, inputs = [], outputs = [_OWNER])

def _link_in_place(ctx, plain, optimized, linking):
    """Returns a link with the path of a plain file, or just the optimized file where Bazel allows no such output."""
    if solib_path(plain):
        path = solib_path(plain).partition("/")[2]
        return cc_common.create_library_to_link(actions = ctx.actions, dynamic_library = optimized, dynamic_library_symlink_path = path, **linking).dynamic_library
    repository = "../" + ctx.label.workspace_name if ctx.label.workspace_name else ""
    package = "".join([part + "/" for part in [repository, ctx.label.package] if part])
    if plain.owner.workspace_name != ctx.label.workspace_name or not plain.short_path.startswith(package):
        return optimized
    link = ctx.actions.declare_file(plain.short_path.removeprefix(package))
    ctx.actions.symlink(output = link, target_file = optimized)
    return link

def _in_place_impl(ctx):
    info = ctx.attr.libraries[0][LibrariesInfo]
    replaced = {plain: _link_in_place(ctx, plain, optimized, info.linking) for plain, optimized in info.replaced.items()}
    return [LibrariesInfo(linking = info.linking, optimized = info.optimized, packages = info.packages, replaced = replaced, results = info.results)]

in_place = rule(
    implementation = _in_place_impl,
    attrs = {
        "libraries": attr.label(mandatory = True, providers = [LibrariesInfo], cfg = _leave),
        "owner": attr.string(doc = "The label of the postlink_binary.", mandatory = True),
    },
    cfg = _enter,
)
