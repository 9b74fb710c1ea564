"""What actions tell Bazel's scheduler that they need.

Bazel can't tell an estimate the size of the inputs. So these cover what was measured on clang,
a binary of 160 MB. Memory is in MB.
"""

_THREADS = 4

def _estimate(memory, cpu = 1):
    return {"cpu": cpu, "memory": memory}

# A resource_set must be a top-level function.

def for_analysis(_os, _inputs):
    return _estimate(512, _THREADS)

def for_optimizing(_os, _inputs):
    return _estimate(1024, _THREADS)

def for_instrumenting(_os, _inputs):
    return _estimate(1536, _THREADS)

def for_linking(_os, _inputs):
    # One core, as Bazel counts the link that this repeats.
    return _estimate(1024)

def for_packing(_os, _inputs):
    return _estimate(1024)

def for_precomputing(_os, _inputs):
    # One core, as a link has many of these.
    return _estimate(256)

def for_training(_os, _inputs):
    return _estimate(1024)

def for_running_alone(_os, _inputs):
    # An action that wants more than the machine has starts only when no other runs.
    return _estimate(1024, 1 << 16)

def for_stripping(_os, _inputs):
    return _estimate(320)

def for_checking(_os, _inputs):
    return _estimate(64)
