"""Describes one start of a program to internal/bazel, which runs it in a runfiles tree of its own."""

load(":main_file.bzl", "main_file")
load(":runfiles.bzl", "runfiles_path")

def files_by_path(ctx, runfiles, program = None):
    """Lists what a program finds at run time.

    Args:
        ctx: The context of a rule.
        runfiles: The runfiles.
        program: The target whose names for repositories hold in them, if any.

    Returns:
        A dict of Files by their path from the root of the tree.
    """
    files = {runfiles_path(ctx, file): file for file in runfiles.files.to_list()}
    files |= {ctx.workspace_name + "/" + link.path: link.target_file for link in runfiles.symlinks.to_list()}
    files |= {link.path: link.target_file for link in runfiles.root_symlinks.to_list()}
    mapping = program and getattr(program[DefaultInfo].files_to_run, "repo_mapping_manifest", None)
    if mapping:
        files["_repo_mapping"] = mapping
    return files

def describe_tree(ctx, files, rewritten, runfiles, program, locate):
    """Returns the "tree" and "program" of a run.

    Args:
        ctx: The context of a rule.
        files: The result of files_by_path, with the rewritten files in their places.
        rewritten: Those files, by path.
        runfiles: What files_by_path was given.
        program: The target to start.
        locate: A function that returns where a File lies when the tree is laid out.

    Returns:
        A dict.
    """
    start = runfiles_path(ctx, main_file(program))
    copies = rewritten | {start: files[start]}
    return {
        "program": start,
        "tree": {
            "copies": {path: locate(file) for path, file in copies.items()},
            "empty": [ctx.workspace_name + "/" + path for path in runfiles.empty_filenames.to_list()],
            "links": {path: locate(file) for path, file in files.items() if path not in copies},
            "workspace": ctx.workspace_name,
        },
    }

def describe_test(test):
    """Returns the rest of a test's runs, one for each shard.

    Args:
        test: An element of what tests_in returns.

    Returns:
        A list of dicts.
    """
    run = {"args": test.args, "env": test.env, "is_flaky": test.flaky, "is_test": True, "name": test.name, "ok_exit": [0]}
    if test.shards < 2:
        return [run]
    return [
        run | {
            "env": test.env | {
                prefix + name: str(value)
                for prefix in ["TEST_", "GTEST_"]
                for name, value in [("SHARD_INDEX", shard), ("TOTAL_SHARDS", test.shards)]
            },
            "name": "{} (shard {} of {})".format(test.name, shard + 1, test.shards),
        }
        for shard in range(test.shards)
    ]
