"""The runfiles of a postlink_binary, and the run paths by which it finds the shared libraries in them."""

load(":consumers.bzl", "is_library", "paths_from_library")
load(":contents.bzl", "ContentsInfo")
load(":main_file.bzl", "is_library_name", "main_file")
load(":runfiles.bzl", "places_of", "runfiles_of", "runfiles_path", "solib_path")
load(":runs.bzl", "files_by_path")
load(":tool.bzl", "work_file")

def plain_runfiles(ctx):
    return ctx.attr.binary[DefaultInfo].default_runfiles or ctx.runfiles()

def _padding(out, files):
    """Returns the folders to put above the links, so that no library lies as deep in them as in its own package.

    Its run path would lead from there to the top of the output tree, and to the plain libraries.
    """
    taken = {file.short_path.count("/"): True for file in files if is_library_name(file.basename) and not solib_path(file)}
    depth = (out.short_path + ".postlink/_solib_/folder/").count("/")
    return "_/" * min([extra for extra in range(len(taken) + 1) if depth + extra not in taken])

def _library_folder(ctx, out, files, replaced):
    """Gives the output links of its own to the shared libraries that the binary loads.

    The binary's run paths lead to the plain libraries, and hold only under its own name and in its
    own package. The links keep Bazel's layout, by which libraries find each other.
    """
    links, folders, padding = [], {}, _padding(out, files)
    for file in files:
        if solib_path(file):
            link = work_file(ctx, padding + solib_path(file))
            ctx.actions.symlink(output = link, target_file = replaced.get(file, file))
            links.append(link)
            folders[out.basename + link.dirname.removeprefix(out.path)] = True
            folders["{}.runfiles/{}".format(out.basename, runfiles_path(ctx, link).rpartition("/")[0])] = True
            if is_library(ctx.attr.binary):
                folders |= {folder: True for folder in paths_from_library(link)}
    return links, ["$ORIGIN/" + folder for folder in folders]

def _misplaced(ctx, replaced):
    """Returns the root symlinks for the libraries that in_place could not put at their paths.

    A package may lack these, so they must not be how the program finds a library.
    """
    binary = ctx.attr.binary
    misplaced = {plain: file for plain, file in replaced.items() if plain.short_path != file.short_path}
    data = ctx.files.data + (binary[ContentsInfo].data.to_list() if misplaced and ContentsInfo in binary else [])
    linked = [plain.basename for plain in replaced if plain not in misplaced and solib_path(plain)]
    for plain in misplaced:
        if plain in data or plain.basename not in linked:
            fail((
                "shared_libraries: {} opens {} by its path, and Bazel lets only a target in that package or one above it put a file there. " +
                "Move this target to such a package, or give the library a postlink_binary of its own and put that in `data`"
            ).format(binary.label, plain.owner))
    return misplaced

def _without(ctx, runfiles, replaced):
    """Drops the files that would take the optimized libraries' paths back."""
    taken = {runfiles_path(ctx, file): True for file in replaced}
    if not any([path in taken for path in files_by_path(ctx, runfiles)]):
        # A copy would lack the empty files that Python's rules add.
        return runfiles
    return ctx.runfiles(
        files = [file for file in runfiles.files.to_list() if runfiles_path(ctx, file) not in taken],
        symlinks = runfiles.symlinks,
        root_symlinks = {link.path: link.target_file for link in runfiles.root_symlinks.to_list() if link.path not in taken},
    )

def own_runfiles(ctx, out, replaced):
    """Returns the runfiles of a stand-in that is linked again, and the run paths for that link.

    Args:
        ctx: The context of the postlink_binary.
        out: The File that stands in for its `binary`.
        replaced: As in LibrariesInfo.

    Returns:
        A runfiles object, and a list of strings.
    """
    plain, data = plain_runfiles(ctx), runfiles_of(ctx, ctx.attr.data)
    files = plain.files.to_list()
    own = places_of(main_file(ctx.attr.binary), files)
    files = [file for file in files if file not in own]
    links, run_paths = _library_folder(ctx, out, files, replaced)
    misplaced = _misplaced(ctx, replaced)
    runfiles = ctx.runfiles(
        files = [replaced.get(file, file) for file in files if file not in misplaced] + links,
        symlinks = plain.symlinks,
        root_symlinks = plain.root_symlinks,
    ).merge(ctx.runfiles(root_symlinks = {runfiles_path(ctx, file): new for file, new in misplaced.items()}))
    return runfiles.merge(_without(ctx, data, replaced) if replaced else data), run_paths
