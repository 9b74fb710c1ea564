"""The program or library that a target stands for."""

def is_library_name(name):
    return name.endswith((".so", ".dylib", ".dll")) or ".so." in name

def main_file(target):
    """Returns the executable or shared library that a target stands for.

    Args:
        target: A rule or a file.

    Returns:
        A File.
    """
    info = target[DefaultInfo]
    if info.files_to_run and info.files_to_run.executable:
        return info.files_to_run.executable
    files = info.files.to_list()
    candidates = [file for file in files if is_library_name(file.basename)] or files
    if len(candidates) != 1:
        fail("{} is neither a program nor one shared library".format(target.label))
    return candidates[0]
