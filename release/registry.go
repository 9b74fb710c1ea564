package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
)

const metadataFile = "release/registry/metadata.json"

// registry returns a Bazel registry with this one version, in the form that the Bazel Central Registry asks for.
func (r *release) registry(source tree, module file, archive download) (tree, error) {
	var metadata map[string]any
	if err := json.Unmarshal(source[metadataFile].content, &metadata); err != nil || metadata == nil {
		return nil, fmt.Errorf("%s: %w", metadataFile, errors.Join(errors.New("must hold a JSON object"), err))
	}
	if maintainers, _ := metadata["maintainers"].([]any); len(maintainers) == 0 {
		fmt.Fprintln(os.Stderr, "release: the Bazel Central Registry will want a maintainer; name one in", metadataFile)
	}
	metadata["versions"], metadata["repository"] = []string{r.version}, []string{r.repository()}

	const folder = "registry/modules/postlink/"
	files := tree{
		folder + r.version + "/" + moduleFile: module,
		folder + r.version + "/presubmit.yml": source["release/registry/presubmit.yml"],
	}
	for name, value := range map[string]any{
		"registry/bazel_registry.json":      map[string]any{"mirrors": []string{}},
		folder + "metadata.json":            metadata,
		folder + r.version + "/source.json": archive,
	} {
		text, err := json.MarshalIndent(value, "", "    ")
		if err != nil {
			return nil, err
		}
		files[name] = file{content: append(text, '\n')}
	}
	return files, nil
}

// repository names the place from which the registry lets this and later versions come.
func (r *release) repository() string {
	if parts := strings.Split(r.url.Path, "/"); r.url.Host == "github.com" && len(parts) > 2 {
		return "github:" + parts[1] + "/" + parts[2]
	}
	return r.url.Scheme + "://" + r.url.Host
}
