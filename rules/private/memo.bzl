"""Actions whose results an edit of the code leaves in the cache."""

load(":tool.bzl", "run_postlink", "work_file")

# An edit repeats the action of one group. More groups would repeat less, but each action has a cost of its own.
_GROUPS = 64

_OBJECT_EXTENSIONS = ["a", "lo", "o", "rlib"]

def precompute(ctx, inputs, name):
    """Declares a memo.

    Args:
        ctx: The context of a rule or aspect that has the postlink toolchain.
        inputs: A list of Files: objects, static libraries or profiles.
        name: The memo's path among the target's work files, without an ending.

    Returns:
        A File.
    """
    memo = work_file(ctx, name + ".memo")
    run_postlink(
        ctx,
        ctx.actions.args().add("precompute").add("--quiet").add("-o", memo).add("--").add_all(inputs),
        inputs = inputs,
        outputs = [memo],
        mnemonic = "PostlinkPrecompute",
        doing = "Precomputing for",
    )
    return memo

def precompute_link(ctx, link):
    """Declares the memos of a link's objects and static libraries.

    Args:
        ctx: The context of a rule or aspect that has the postlink toolchain.
        link: The Action.

    Returns:
        A list of Files.
    """
    named = {arg: True for arg in link.argv}
    groups = {}
    for file in link.inputs.to_list():
        # A toolchain lists whole folders of libraries as inputs, and few of those are linked.
        if file.extension in _OBJECT_EXTENSIONS and not file.is_directory and (not file.is_source or file.path in named):
            # A file's group depends on its name alone, so adding one disturbs no other group.
            groups.setdefault(hash(file.short_path) % _GROUPS, []).append(file)
    return [precompute(ctx, files, "memos/{}".format(group)) for group, files in groups.items()]
