package main

import (
	"fmt"
	"strings"
)

// Each client sends a batch and waits for all that follows from it. So the server has the same work on a busy machine as on an idle one.

func (c *client) payload() string {
	return strings.Repeat(fmt.Sprintf("%08x", c.random.Uint32()), 1+c.random.IntN(c.maxPayload/8))
}

// metrics fans messages out to subscribers with wildcards, to a queue group, and to one whose interest keeps changing.
func (c *client) metrics() {
	kinds := []string{"cpu", "memory", "disk"}
	source, watcher := c.connect(), c.connect()
	readers := []*connection{
		watcher, c.connect("metrics.*.*.cpu"), c.connect("metrics.zone0.>", "metrics.zone1.*.disk"),
		c.connect("metrics.> archive"), c.connect("metrics.> archive"),
	}
	host := func() string {
		number := c.random.IntN(c.subjects)
		return fmt.Sprintf("metrics.zone%d.host%d.", number%5, number)
	}
	for range c.metricBatches {
		watch := watcher.subscribe(host() + "*")
		watcher.drain()
		for range c.batch {
			source.publish(host()+kinds[c.random.IntN(len(kinds))], message{payload: c.payload()})
		}
		source.drain()
		watcher.send("UNSUB %d", watch)
		for _, reader := range readers {
			reader.drain()
		}
	}
}

// requests asks a service, with headers, and waits for its replies.
func (c *client) requests() {
	caller, service := c.connect("_INBOX.caller.*"), c.connect("service.* workers")
	for round := range c.requestBatches {
		for i := range c.batch {
			request := message{fmt.Sprintf("_INBOX.caller.%d", round*c.batch+i), fmt.Sprintf("Trace: %x", c.random.Uint64()), c.payload()}
			caller.publish(fmt.Sprint("service.", c.random.IntN(c.subjects/20)), request)
		}
		caller.flush()
		for range c.batch {
			request := service.receive()
			service.publish(request.reply, message{payload: request.payload})
		}
		service.flush()
		for range c.batch {
			c.count(caller.receive())
		}
	}
}

// call uses JetStream's API.
func (n *connection) call(subject, inbox, request string) {
	n.publish("$JS.API."+subject, message{reply: inbox, payload: request})
	n.receive()
}

// jobs passes messages through a stream to a consumer, which acknowledges each. Streams are in memory, which keeps the disk out of the figures.
func (c *client) jobs() {
	const receipts, deliveries = "_INBOX.producer", "_INBOX.worker"
	producer, worker := c.connect(receipts), c.connect(deliveries)
	producer.call("STREAM.CREATE.jobs", receipts, `{"name":"jobs","subjects":["jobs.>"],"storage":"memory","retention":"workqueue"}`)
	worker.call("CONSUMER.CREATE.jobs.worker", deliveries, `{"stream_name":"jobs","config":{"durable_name":"worker","ack_policy":"explicit"}}`)
	for round := range c.jobBatches {
		for i := range c.batch {
			producer.publish(fmt.Sprint("jobs.kind", c.random.IntN(c.subjects)), message{receipts, fmt.Sprint("Nats-Msg-Id: ", round*c.batch+i), c.payload()})
		}
		for range c.batch {
			producer.receive()
		}
		worker.publish("$JS.API.CONSUMER.MSG.NEXT.jobs.worker", message{reply: deliveries, payload: fmt.Sprintf(`{"batch":%d}`, c.batch)})
		for range c.batch {
			job := worker.receive()
			c.count(job)
			worker.publish(job.reply, message{payload: "+ACK"})
		}
	}
}

// store writes and reads keys, as the key-value store of NATS does.
func (c *client) store() {
	const inbox = "_INBOX.store"
	user := c.connect(inbox)
	user.call("STREAM.CREATE.KV_store", inbox, `{"name":"KV_store","subjects":["$KV.store.>"],"storage":"memory","max_msgs_per_subject":3,"allow_direct":true}`)
	keys := make([]string, c.batch)
	for range c.storeBatches {
		for i := range keys {
			keys[i] = fmt.Sprint("$KV.store.user.", c.random.IntN(c.keys))
			user.publish(keys[i], message{reply: inbox, payload: c.payload()})
		}
		for range keys {
			user.receive()
		}
		for _, key := range keys {
			user.publish("$JS.API.DIRECT.GET.KV_store."+key, message{reply: inbox})
		}
		for range keys {
			c.count(user.receive())
		}
	}
}
