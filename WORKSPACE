workspace(name = "postlink")

load("//rules:repositories.bzl", "postlink_repositories")

postlink_repositories()

load("//rules:setup.bzl", "postlink_setup")

postlink_setup()
