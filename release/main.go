// Release makes the files of a release from the checkout that it runs in. scripts/release starts it.
package main

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
)

// A file has no time or owner, so that two runs give the same bytes.
type file struct {
	content    []byte
	executable bool
}

// A tree maps slash-separated paths to files.
type tree map[string]file

func (t tree) names() []string { return slices.Sorted(maps.Keys(t)) }

// A release is a version, and the place from which its downloads will be served.
type release struct {
	version   string
	url       *url.URL
	downloads tree
}

// versionPattern is what both Semantic Versioning and Bazel accept, without build metadata.
var versionPattern = regexp.MustCompile(`^(0|[1-9]\d*)(\.(0|[1-9]\d*)){2}(-[0-9A-Za-z]+(\.[0-9A-Za-z]+)*)?$`)

// folderPattern leaves out a user, whose password would be published.
var folderPattern = regexp.MustCompile(`^(https?://[^/@?#]+(/[^?#]*)?|file:///[^?#]+)$`)

func newRelease(version, address string) (*release, error) {
	if !versionPattern.MatchString(version) {
		return nil, fmt.Errorf("%q is no version; write it as 1.2.0 or 1.2.0-rc1", version)
	}
	base, err := url.Parse(address)
	if err != nil || !folderPattern.MatchString(address) {
		return nil, errors.New("the URL must name the folder that will serve the files, with https, http or file, and with no user or query")
	}
	return &release{version, base, tree{}}, nil
}

func (r *release) name() string { return "postlink-" + r.version }

// A download tells Bazel where an archive is. It is a registry's source.json.
type download struct {
	URL         string `json:"url"`
	Integrity   string `json:"integrity"`
	StripPrefix string `json:"strip_prefix"`
}

// add packs files into the archive name.tar.gz.
func (r *release) add(name string, files tree) (download, error) {
	content, err := pack(name, files)
	r.downloads[name+".tar.gz"] = file{content: content}
	sum := sha256.Sum256(content)
	return download{r.url.JoinPath(name + ".tar.gz").String(), "sha256-" + base64.StdEncoding.EncodeToString(sum[:]), name}, err
}

func (r *release) checksums() file {
	var text []byte
	for _, name := range r.downloads.names() {
		text = fmt.Appendf(text, "%x  %s\n", sha256.Sum256(r.downloads[name].content), name)
	}
	return file{content: text}
}

// make returns all files of the release.
func (r *release) make(source tree) (tree, error) {
	tools := map[host]download{}
	for _, h := range hosts {
		fmt.Fprintln(os.Stderr, "release: building for", h)
		files, err := buildTools(h, r.version)
		if err != nil {
			return nil, err
		}
		maps.Copy(files, legalFiles(source))
		if tools[h], err = r.add(r.name()+"-"+h.String(), files); err != nil {
			return nil, err
		}
	}
	rules, err := rulesTree(source, r.version, tools)
	if err != nil {
		return nil, err
	}
	archive, err := r.add(r.name(), rules)
	if err != nil {
		return nil, err
	}
	all, err := r.registry(source, rules[moduleFile], archive)
	if err != nil {
		return nil, err
	}
	maps.Copy(all, r.downloads)
	all["SHA256SUMS"] = r.checksums()
	return all, nil
}

func run(version, address, folder string) error {
	r, err := newRelease(version, address)
	if err != nil {
		return err
	}
	if _, err := os.Lstat(folder); err == nil {
		return fmt.Errorf("%s: exists already; name a new folder", folder)
	}
	source, err := readCheckout()
	if err != nil {
		return err
	}
	files, err := r.make(source)
	if err != nil {
		return err
	}
	if len(legalFiles(source)) == 0 {
		fmt.Fprintln(os.Stderr, "release: before you publish, commit a LICENSE")
	}
	return files.write(filepath.Clean(folder))
}

func main() {
	if len(os.Args) != 4 {
		fmt.Fprintln(os.Stderr, "usage: scripts/release VERSION URL FOLDER")
		os.Exit(2)
	}
	if err := run(os.Args[1], os.Args[2], os.Args[3]); err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}
