package main

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/postlink/postlink/internal/bench"
)

const valkeyPackage = "valkey-server=9.1.0"

// valkeyMix is one round of commands on random keys, for valkey-benchmark.
const valkeyMix = "SET s:__rand_int__ __data__ ; 4 GET s:__rand_int__ ; INCR n:__rand_int__ ; HSET h:__rand_1st__ f __data__ ; HGETALL h:__rand_1st__ ; " +
	"ZADD z __rand_int__ m:__rand_int__ ; ZRANGE z 0 9 ; LPUSH l __data__ ; RPOP l"

// valkey is a running server.
type valkey struct {
	sh           *script
	prefix, port string
	process      *exec.Cmd
}

// startValkey starts a build on a free port of the loopback address, on the first core.
func startValkey(ctx context.Context, sh *script, prefix, build string) *valkey {
	v := &valkey{sh: sh, prefix: prefix}
	var free net.Listener
	if sh.err == nil {
		free, sh.err = net.Listen("tcp", "127.0.0.1:0")
	}
	if sh.err != nil {
		return v
	}
	_, v.port, _ = net.SplitHostPort(free.Addr().String())
	free.Close()
	v.process = exec.CommandContext(ctx, "taskset", "-c", "0", build, "--bind", "127.0.0.1", "--port", v.port, "--save", "", "--dir", sh.dir)
	v.process.Env = append(os.Environ(), "LD_LIBRARY_PATH="+filepath.Join(prefix, "lib"))
	if sh.err = v.process.Start(); sh.err != nil {
		return v
	}
	for range 200 {
		if connection, err := net.Dial("tcp", "127.0.0.1:"+v.port); err == nil {
			connection.Close()
			return v
		}
		time.Sleep(50 * time.Millisecond)
	}
	sh.err = fmt.Errorf("%s did not start", build)
	return v
}

func (v *valkey) stop() {
	if v.process != nil && v.process.Process != nil {
		_ = v.process.Process.Kill() // it may have ended
		_ = v.process.Wait()         // which reports the signal
	}
}

func (v *valkey) client(ctx context.Context, name string, args ...string) string {
	return v.sh.run(ctx, append([]string{"taskset", "-c", "1", filepath.Join(v.prefix, "bin", name), "-h", "127.0.0.1", "-p", v.port}, args...)...)
}

func (v *valkey) cpuSeconds(ctx context.Context) (seconds float64) {
	for _, found := range regexp.MustCompile(`used_cpu_(?:sys|user):([\d.]+)`).FindAllStringSubmatch(v.client(ctx, "valkey-cli", "info", "cpu"), -1) {
		part, _ := strconv.ParseFloat(found[1], 64)
		seconds += part
	}
	return seconds
}

// load returns the requests a second, the median and 99th percentile of their milliseconds, and the server's microseconds of CPU time for each.
func (v *valkey) load(ctx context.Context, seconds, pipeline, keys int) (figures [4]float64) {
	before := v.cpuSeconds(ctx)
	output := v.client(ctx, "valkey-benchmark", slices.Concat(
		[]string{"--csv", "--duration", strconv.Itoa(seconds), "-P", strconv.Itoa(pipeline), "-r", strconv.Itoa(keys), "-d", "40", "--"}, strings.Fields(valkeyMix))...)
	spent := v.cpuSeconds(ctx) - before
	rows, err := csv.NewReader(strings.NewReader(output)).ReadAll()
	for i, name := range []string{"rps", "p50_latency_ms", "p99_latency_ms"} {
		if err == nil && (len(rows) != 2 || !slices.Contains(rows[0], name)) {
			err = fmt.Errorf("valkey-benchmark printed %q", output)
		}
		if err == nil {
			figures[i], err = strconv.ParseFloat(rows[1][slices.Index(rows[0], name)], 64)
		}
	}
	figures[3] = spent * 1e6 / (figures[0] * float64(seconds))
	if v.sh.err == nil {
		v.sh.err = err
	}
	return figures
}

// trainValkey turns what an instrumented build counts under load into a profile.
func trainValkey(ctx context.Context, sh *script, prefix, build, profile string) {
	v := startValkey(ctx, sh, prefix, build)
	defer v.stop()
	sh.run(ctx, sh.suite.postlink, "counters", "reset", build+".counters")
	v.load(ctx, 2, 1, 5_000)
	v.load(ctx, 2, 8, 5_000)
	sh.run(ctx, sh.suite.postlink, "profile", build+".counters", "-o", profile)
}

// loadAll loads the servers at the same time, so that whatever else slows the machine slows them alike.
func loadAll(ctx context.Context, sh *script, servers []*valkey, pipeline, keys int) [][4]float64 {
	figures := make([][4]float64, len(servers))
	var group errgroup.Group
	for i, server := range servers {
		own := *server
		own.sh = new(*sh)
		group.Go(func() error {
			figures[i] = own.load(ctx, 2, pipeline, keys)
			return own.sh.err
		})
	}
	sh.err = group.Wait()
	return figures
}

func reportCanary(ctx context.Context, s *suite) {
	sh, prefix := s.newScript("canary"), filepath.Join(s.work, "valkey")
	original := filepath.Join(prefix, "bin", "valkey-server")
	if _, err := os.Stat(original); errors.Is(err, os.ErrNotExist) {
		sh.run(ctx, "micromamba", "create", "-qy", "--override-channels", "-c", "conda-forge", "-p", prefix, valkeyPackage)
	}
	counting, canary, fast := sh.path("counting"), sh.path("canary"), sh.path("fast")
	sh.run(ctx, "rm", "-rf", counting+".counters", canary+".counters")
	sh.run(ctx, s.postlink, "instrument", original, "-o", counting, "--counters", counting+".counters")
	trainValkey(ctx, sh, prefix, counting, sh.path("first.profile"))
	sh.run(ctx, s.postlink, "instrument", original, "-p", sh.path("first.profile"), "-o", canary, "--counters", canary+".counters")
	trainValkey(ctx, sh, prefix, canary, sh.path("second.profile"))
	sh.run(ctx, s.postlink, "optimize", original, "-p", sh.path("second.profile"), "--min-match=99", "--verify", "--strip-debug", "-o", fast)

	const keys = 20_000
	var servers []*valkey
	for _, build := range []string{original, counting, canary, fast} {
		v := startValkey(ctx, sh, prefix, build)
		defer v.stop()
		servers = append(servers, v)
	}
	loadAll(ctx, sh, servers, 16, keys)
	t, rounds := table{{"pipeline", "build", "requests a second", "median latency", "99th percentile", "server's CPU time"}}, max(s.pairs, 1)
	for _, pipeline := range []int{1, 16} {
		samples := make([][4][]float64, len(servers))
		for round := 0; round < rounds && sh.err == nil; round++ {
			for i, figures := range loadAll(ctx, sh, servers, pipeline, keys) {
				for column, value := range figures {
					samples[i][column] = append(samples[i][column], value)
				}
			}
		}
		if !succeeded(sh.err) {
			s.failures++
			return
		}
		median := func(column int) float64 { return bench.Median(samples[0][column]).Value }
		t.add(strconv.Itoa(pipeline), "release", fmt.Sprintf("%.0f", median(0)), fmt.Sprintf("%.2f ms", median(1)), fmt.Sprintf("%.2f ms", median(2)), fmt.Sprintf("%.1f µs", median(3)))
		for i, name := range []string{"instrumented", "with `-p`", "optimized by that one's counts"} {
			row := []string{"", name}
			for column, values := range samples[i+1] {
				row = append(row, figure(bench.PairedRatio(values, samples[0][column])))
			}
			t.add(row...)
		}
	}
	t.print(fmt.Sprintf("conda-forge's %s under `valkey-benchmark` with 50 clients, on loopback. All four builds run at once for 2 seconds, on one core, and their clients on another. Training has fewer keys and other pipelines. "+
		"The release has medians, and the others the median ratio to it of %d rounds, with its %s.", valkeyPackage, rounds, intervalOf(rounds)))
}
