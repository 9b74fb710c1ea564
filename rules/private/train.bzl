"""Instruments binaries and runs them on a workload."""

load(":args.bzl", "named_targets")
load(":link.bzl", "link_aspect", "prepare")
load(":main_file.bzl", "main_file")
load(":runfiles.bzl", "expand", "runfiles_of", "runfiles_path", "swaps")
load(":runs.bzl", "describe_test", "describe_tree", "files_by_path")
load(":test_code.bzl", "LINKS", "listed_aspect", "listed_tests")
load(":tests.bzl", "short_name")
load(":tool.bzl", "run_postlink", "work_file")

_ProgramInfo = provider(
    doc = "What training needs to know of the rule behind a program.",
    fields = {
        "link": "string or None: the mnemonic of its link.",
        "named": "list of Targets: those that its own `args` may name.",
    },
)

def _program_aspect_impl(target, ctx):
    links = [action.mnemonic for action in target.actions if action.mnemonic in LINKS]
    return [_ProgramInfo(link = links[0] if links else None, named = named_targets(ctx.rule.attr))]

_program_aspect = aspect(implementation = _program_aspect_impl)

TRAIN_DEFAULTS = {"train_ok_exit": [0], "train_timeout": 3600}

TRAIN_ATTRS = {
    "binary": attr.label(doc = "The program or shared library to train.", allow_files = True, aspects = [link_aspect, _program_aspect]),
    "shared_libraries": attr.label_list(doc = "Libraries to train with it.", allow_files = True, aspects = [link_aspect]),
    "train_args": attr.string_list(doc = "The arguments of the binary, or of the trainer. `{}` is the instrumented binary."),
    "train_argv0": attr.string(doc = "The name that the binary or the trainer is started under."),
    "train_data": attr.label_list(doc = "Files that only training needs.", allow_files = True),
    "train_env": attr.string_dict(doc = "Environment variables, on top of the binary's `env`."),
    "train_ok_exit": attr.int_list(doc = "The exit statuses that count as success.", default = TRAIN_DEFAULTS["train_ok_exit"]),
    "train_tests": attr.label(doc = "The output of a training_tests, which the macro makes of the user's list.", allow_files = True, aspects = [listed_aspect]),
    "train_timeout": attr.int(doc = "The seconds after which a run is stopped, and fails.", default = TRAIN_DEFAULTS["train_timeout"]),
    # In the target configuration, so that a trainer with the binary in its `data` doesn't build it twice.
    "trainer": attr.label(doc = "A program that runs the binary.", allow_files = True, executable = True, cfg = "target", aspects = [_program_aspect]),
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

def _expand(ctx, attribute, text):
    programs = [ctx.attr.binary] + ([ctx.attr.trainer] if ctx.attr.trainer else [])
    named = [target for program in programs if _ProgramInfo in program for target in program[_ProgramInfo].named]
    return expand(ctx, attribute, text, named + programs + ctx.attr.shared_libraries + ctx.attr.train_data)

def _train_env(ctx):
    return {name: _expand(ctx, "train_env", value) for name, value in ctx.attr.train_env.items()}

def _workplace(ctx, program, runfiles, files, swapped):
    files = files | swapped
    return struct(inputs = depset(files.values()), run = describe_tree(ctx, files, swapped, runfiles, program, lambda file: file.path))

def _start(ctx, folder, workplace, run, instrumented, **kwargs):
    """Declares one run, and returns the folder of its profiles."""
    plan = work_file(ctx, folder + "/plan.json")
    ctx.actions.write(plan, json.encode({
        "instrumented": [file.basename for file in instrumented],
        "run": workplace.run | run | {"binary": runfiles_path(ctx, main_file(ctx.attr.binary)), "timeout": ctx.attr.train_timeout},
    }))
    profiles = ctx.actions.declare_directory("{}.postlink/{}/profiles".format(ctx.label.name, folder))
    run_postlink(
        ctx,
        ctx.actions.args().add("bazel-train").add(plan).add(profiles.path),
        inputs = depset([plan], transitive = [workplace.inputs]),
        outputs = [profiles],
        mnemonic = "PostlinkTrain",
        # The plan holds real paths.
        mapped = False,
        use_default_shell_env = True,
        **kwargs
    )
    return profiles

def _run_workload(ctx, instrumented):
    binary, program = ctx.attr.binary, ctx.attr.trainer or ctx.attr.binary
    env = {}
    for target in [binary, program]:
        if RunEnvironmentInfo in target:
            env |= target[RunEnvironmentInfo].environment
    run = {
        "args": [_expand(ctx, "train_args", arg) for arg in ctx.attr.train_args] or (["{}"] if ctx.attr.trainer else []),
        "argv0": ctx.attr.train_argv0,
        "env": env | _train_env(ctx),
        "name": short_name(program.label),
        "ok_exit": ctx.attr.train_ok_exit,
    }
    runfiles = runfiles_of(ctx, [binary, program] + ctx.attr.shared_libraries + ctx.attr.train_data)
    files = files_by_path(ctx, runfiles, program)
    workplace = _workplace(ctx, program, runfiles, files, swaps(files, instrumented))
    return _start(ctx, "training", workplace, run, instrumented, doing = "Training")

def _run_tests(ctx, instrumented):
    listed, binary = listed_tests(ctx.attr.train_tests), ctx.attr.binary
    link = _ProgramInfo in binary and binary[_ProgramInfo].link or LINKS[0]
    of_tests = {file: copy for file, copy, mnemonic in listed.binaries.to_list() if mnemonic == link}
    of_binary = files_by_path(ctx, runfiles_of(ctx, [binary] + ctx.attr.shared_libraries))
    train_data = files_by_path(ctx, runfiles_of(ctx, ctx.attr.train_data))
    env, folders = _train_env(ctx), []
    for test, is_named in listed.tests:
        runfiles = runfiles_of(ctx, [test.target])
        files = files_by_path(ctx, runfiles, test.target)
        swapped = {path: of_tests[file] for path, file in files.items() if file in of_tests}

        # Tests are built in another folder. What the binary's own build has made need not be made there again.
        files |= {path: of_binary[path] for path in files if path in of_binary} | train_data
        swapped |= swaps(files, instrumented)
        if not swapped:
            if is_named:
                fail("train_tests: {} can't run any code of {}; it must have that in its `data`, or link its libraries".format(test.name, short_name(binary.label)))
            continue
        label, workplace = test.target.label, _workplace(ctx, test.target, runfiles, files, swapped)
        for shard, run in enumerate(describe_test(test)):
            folders.append(_start(
                ctx,
                # By label, so that adding a test leaves the others cached.
                "/".join([part for part in ["tests", "@" + label.workspace_name, label.package, label.name, "shard{}".format(shard)] if part]),
                workplace,
                run | {"env": env | run["env"], "ok_exit": [0] + ctx.attr.train_ok_exit},
                instrumented,
                doing = "Running {} to train".format(run["name"]),
                requirements = test.requirements,
            ))
    if not folders and listed.tests:
        fail("train_tests: none of the tests can run any code of {}; one must have that in its `data`, or link its libraries".format(short_name(binary.label)))
    return folders

def train(ctx):
    """Declares the actions of the training runs.

    Args:
        ctx: The context of a rule that has TRAIN_ATTRS.

    Returns:
        A folder for each run, and the results of `prepare` for the binary and each library.
    """
    if ctx.attr.train_timeout < 1:
        fail("train_timeout must be 1 second or more")
    binaries = [prepare(ctx, target) for target in [ctx.attr.binary] + ctx.attr.shared_libraries]
    instrumented = {prepared.original: _instrument(ctx, prepared) for prepared in binaries}
    folders = _run_tests(ctx, instrumented) if ctx.attr.train_tests else []
    if not folders or ctx.attr.trainer or ctx.attr.train_args or ctx.attr.train_argv0:
        folders.append(_run_workload(ctx, instrumented))
    return folders, binaries

def sum_runs(ctx, out, prepared, folders):
    """Makes one binary's profile.

    Args:
        ctx: The context of a rule that has TOOLCHAINS.
        out: The File to write.
        prepared: One of the binaries that `train` returned.
        folders: The folders that it returned.

    Returns:
        out.
    """
    listing = work_file(ctx, "runs/" + prepared.original.basename)
    ctx.actions.write(listing, "".join([folder.path + "\n" for folder in folders]))
    run_postlink(
        ctx,
        ctx.actions.args().add("bazel-profile").add(prepared.binary).add(listing).add("--index", prepared.index).add("-o", out).add("--quiet"),
        inputs = folders + [listing, prepared.binary, prepared.index],
        outputs = [out],
        mnemonic = "PostlinkProfile",
        doing = "Writing the profile",
        # The listing holds real paths.
        mapped = False,
    )
    return out
