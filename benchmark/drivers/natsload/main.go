// Natsload puts a load on the nats-server that has its ports file and pid file in FOLDER, prints what came back, and stops
// the server. If the load fails, it kills the server, whose exit status then says so.
// With $PROFILES set, it leaves the server's CPU profiles in that folder.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

// mix is a load: what its messages look like, and how many batches each kind of client sends.
type mix struct {
	seed                                                    uint64
	subjects, keys, maxPayload, batch                       int
	metricBatches, requestBatches, jobBatches, storeBatches int
}

var mixes = map[string]mix{
	"train": {seed: 1, subjects: 300, keys: 3000, maxPayload: 200, batch: 100, metricBatches: 600, requestBatches: 200, jobBatches: 200, storeBatches: 100},
	"eval":  {seed: 2, subjects: 500, keys: 1000, maxPayload: 400, batch: 64, metricBatches: 1200, requestBatches: 600, jobBatches: 400, storeBatches: 200},
}

// server is what the server says of itself as it starts.
type server struct {
	Nats, Profile []string
	pid           int
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 || mixes[os.Args[2]] == (mix{}) {
		log.Fatal("usage: natsload FOLDER train|eval")
	}
	s, err := awaitServer(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	stop := syscall.SIGINT
	if err := s.load(mixes[os.Args[2]]); err != nil {
		log.Print(err)
		stop = syscall.SIGKILL
	}
	if err := syscall.Kill(s.pid, stop); err != nil {
		log.Fatal(err)
	}
}

// awaitServer gives up when the folder is gone, as it is once the server has ended.
func awaitServer(folder string) (s server, err error) {
	for ; ; time.Sleep(10 * time.Millisecond) {
		if _, err := os.Stat(folder); err != nil {
			return s, errors.New("the server did not start")
		}
		files, _ := filepath.Glob(filepath.Join(folder, "*.ports"))
		if len(files) == 0 {
			continue
		}
		ports, _ := os.ReadFile(files[0])
		pid, _ := os.ReadFile(filepath.Join(folder, "pid"))
		if s.pid, _ = strconv.Atoi(string(pid)); s.pid > 0 && json.Unmarshal(ports, &s) == nil {
			return s, nil
		}
	}
}

// load runs all kinds of clients at once.
func (s server) load(m mix) error {
	ctx, done := context.WithCancel(context.Background())
	var profiler, clients errgroup.Group
	if folder := os.Getenv("PROFILES"); folder != "" {
		profiler.Go(func() error { return s.profile(ctx, folder) })
	}
	kinds := []func(*client){(*client).metrics, (*client).requests, (*client).jobs, (*client).store}
	all := make([]client, len(kinds))
	for i, kind := range kinds {
		all[i] = client{mix: m, address: strings.TrimPrefix(s.Nats[0], "nats://"), random: rand.New(rand.NewPCG(m.seed, uint64(i)))}
		clients.Go(func() error { kind(&all[i]); return all[i].err })
	}
	err := clients.Wait()
	done()
	for i := range all {
		fmt.Println(all[i].received, all[i].checksum)
	}
	return errors.Join(err, profiler.Wait())
}

// profile stores one CPU profile after another, since the server must be told each one's length beforehand.
func (s server) profile(ctx context.Context, folder string) error {
	for ctx.Err() == nil {
		response, err := http.Get(s.Profile[0] + "/debug/pprof/profile?seconds=1")
		if err != nil {
			return err
		}
		file, err := os.CreateTemp(folder, "")
		if err == nil {
			_, err = io.Copy(file, response.Body)
			err = errors.Join(err, file.Close())
		}
		if err := errors.Join(err, response.Body.Close()); err != nil {
			return err
		}
	}
	return nil
}
