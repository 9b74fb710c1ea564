"""Instruments binaries and runs them on a workload."""

load(":link.bzl", "link_aspect", "main_file", "prepare")
load(":runfiles.bzl", "expand", "replacement_of", "runfiles_of", "runfiles_path")
load(":tool.bzl", "run_postlink", "work_file")

TRAIN_ATTRS = {
    "binary": attr.label(doc = "The program or shared library to train.", allow_files = True, aspects = [link_aspect]),
    "shared_libraries": attr.label_list(doc = "Libraries to train with it.", allow_files = True, aspects = [link_aspect]),
    "train_args": attr.string_list(doc = "The arguments of the binary, or of the trainer. `{}` is the instrumented binary."),
    "train_argv0": attr.string(doc = "The name that the binary or the trainer is started under."),
    "train_data": attr.label_list(doc = "Files that only training needs.", allow_files = True),
    "train_env": attr.string_dict(doc = "Environment variables, on top of the binary's `env`."),
    "train_ok_exit": attr.int_list(doc = "The exit statuses that count as success.", default = [0]),
    # In the target configuration, so that a trainer with the binary in its `data` doesn't build it twice.
    "trainer": attr.label(doc = "A program that runs the binary.", allow_files = True, executable = True, cfg = "target"),
}

def _instrument(ctx, prepared):
    out = work_file(ctx, "instrumented/" + prepared.original.basename)
    run_postlink(
        ctx,
        ctx.actions.args().add("instrument").add(prepared.binary).add("--index", prepared.index).add("-o", out).add("--quiet"),
        inputs = [prepared.binary, prepared.index],
        outputs = [out],
        mnemonic = "PostlinkInstrument",
        doing = "Instrumenting for",
    )
    return out

def _runfiles_tree(ctx, runfiles, program, instrumented):
    """Returns the files of the training run by their runfiles path, with instrumented ones swapped in."""
    tree = {runfiles_path(ctx, file): file for file in runfiles.files.to_list()}
    tree |= {ctx.workspace_name + "/" + link.path: link.target_file for link in runfiles.symlinks.to_list()}
    tree |= {link.path: link.target_file for link in runfiles.root_symlinks.to_list()}
    mapping = getattr(program[DefaultInfo].files_to_run, "repo_mapping_manifest", None)
    if mapping:
        tree["_repo_mapping"] = mapping
    return {path: replacement_of(file, instrumented) or file for path, file in tree.items()}

def _run_workload(ctx, instrumented):
    binary, program = ctx.attr.binary, ctx.attr.trainer or ctx.attr.binary
    targets = [binary, program] + ctx.attr.shared_libraries + ctx.attr.train_data
    runfiles = runfiles_of(ctx, targets)
    tree = _runfiles_tree(ctx, runfiles, program, instrumented)

    env = {}
    for target in [binary, program]:
        if RunEnvironmentInfo in target:
            env |= target[RunEnvironmentInfo].environment
    env |= {name: expand(ctx, "train_env", value, targets) for name, value in ctx.attr.train_env.items()}
    args = [expand(ctx, "train_args", arg, targets) for arg in ctx.attr.train_args]

    # $ORIGIN follows symbolic links, so these must be real files in the tree.
    copied = instrumented.values() + [main_file(program)]

    # internal/bazel reads this.
    plan = work_file(ctx, "training.json")
    ctx.actions.write(plan, json.encode({
        "args": args or (["{}"] if ctx.attr.trainer else []),
        "argv0": ctx.attr.train_argv0,
        "binary": runfiles_path(ctx, main_file(binary)),
        "copies": {path: file.path for path, file in tree.items() if file in copied},
        "empty": [ctx.workspace_name + "/" + path for path in runfiles.empty_filenames.to_list()],
        "env": env,
        "instrumented": [file.basename for file in instrumented],
        "links": {path: file.path for path, file in tree.items() if file not in copied},
        "ok_exit": ctx.attr.train_ok_exit,
        "program": runfiles_path(ctx, main_file(program)),
        "workspace": ctx.workspace_name,
    }))
    counters = ctx.actions.declare_directory(ctx.label.name + ".postlink/counters")
    run_postlink(
        ctx,
        ctx.actions.args().add("bazel-train").add(plan).add(counters.path),
        inputs = tree.values() + [plan],
        outputs = [counters],
        mnemonic = "PostlinkTrain",
        doing = "Training",
        # The plan holds real paths.
        mapped = False,
        use_default_shell_env = True,
    )
    return counters

def train(ctx):
    """Declares the actions of a training run.

    Args:
        ctx: The context of a rule that has TRAIN_ATTRS.

    Returns:
        A folder with one of counters for each file name, and the results of `prepare` for the binary and each library.
    """
    binaries = [prepare(ctx, target) for target in [ctx.attr.binary] + ctx.attr.shared_libraries]
    return _run_workload(ctx, {prepared.original: _instrument(ctx, prepared) for prepared in binaries}), binaries
