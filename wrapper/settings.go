package wrapper

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/postlink/postlink/engine"
	"github.com/postlink/postlink/internal/cli"
	"github.com/postlink/postlink/internal/paths"
)

const defaultCacheMiB = 1024

// settings say what happens after a link.
type settings struct {
	// profileFor returns the profile of an output, or "" if it has none. It is nil in a build
	// for training.
	profileFor func(output string) string
	options    engine.OptimizeOptions
	keepPlain  bool // when optimizing fails
	// howToKeepPlain names the setting with which the user gets a plain binary in that case.
	howToKeepPlain string
	quiet          bool
	cache          *cache // nil for none
	// stripLater, if set, is a file that gets the strip options, which are then not applied.
	stripLater string
}

func settingsFromEnvironment() (settings, error) {
	flags := splitWords(os.Getenv("POSTLINK_FLAGS"))
	options, err := cli.ParseOptimizeFlags(flags)
	if err != nil {
		return settings{}, usageError{fmt.Errorf("POSTLINK_FLAGS: %w", err)}
	}
	s := settings{options: options, quiet: isQuiet(flags)}
	s.howToKeepPlain = "POSTLINK_ON_ERROR=warn"
	switch value := os.Getenv("POSTLINK_ON_ERROR"); value {
	case "", "fail":
	case "warn":
		s.keepPlain = true
	default:
		return s, usageError{fmt.Errorf("POSTLINK_ON_ERROR is %q; set it to fail or warn", value)}
	}

	if profile := os.Getenv("POSTLINK_PROFILE"); profile != "" {
		s.profileFor = func(string) string { return profile }
		if info, err := os.Stat(profile); err == nil && info.IsDir() {
			s.profileFor = func(output string) string { return profileInFolder(profile, output) }
		}
	}

	size := cmp.Or(os.Getenv("POSTLINK_CACHE_SIZE"), strconv.Itoa(defaultCacheMiB))
	mebibytes, err := strconv.ParseUint(size, 10, 32)
	if err != nil {
		return s, usageError{fmt.Errorf("POSTLINK_CACHE_SIZE is %q; set it to a whole number of MiB", size)}
	}
	folder := os.Getenv("POSTLINK_CACHE_DIR")
	if base, err := os.UserCacheDir(); folder == "" && err == nil {
		folder = filepath.Join(base, "postlink")
	}
	if folder != "" && mebibytes > 0 {
		s.cache = &cache{folder: folder, limit: int64(mebibytes) << 20}
	}
	return s, nil
}

func isQuiet(flags []string) bool {
	return slices.Contains(flags, "-q") || slices.Contains(flags, "--quiet")
}

func profileInFolder(folder, output string) string {
	// Cargo links app-HASH and renames it later.
	for _, name := range []string{filepath.Base(output), os.Getenv("CARGO_BIN_NAME")} {
		for _, extension := range []string{".profile", ".fdata", ""} {
			if path := paths.Join(folder, paths.Suffixed(name, extension)); name != "" && isRegularFile(path) && !sameFile(path, output) {
				return path
			}
		}
	}
	return ""
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
