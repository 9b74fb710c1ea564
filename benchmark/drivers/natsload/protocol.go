package main

import (
	"bufio"
	"cmp"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"time"
)

// client is an application with some connections. After its first failure, they do nothing.
type client struct {
	mix
	address string
	random  *rand.Rand
	err     error
	// checksum does not depend on the order of the messages, nor on which member of a queue group got one.
	received, checksum uint32
}

// connection speaks the text protocol of NATS.
type connection struct {
	*client
	in            *bufio.Reader
	out           *bufio.Writer
	subscriptions int
}

type message struct{ reply, headers, payload string }

func (c *client) fail(err error) { c.err = cmp.Or(c.err, err) }

func (c *client) count(m message) {
	c.received, c.checksum = c.received+1, c.checksum+crc32.ChecksumIEEE([]byte(m.payload))
}

// connect returns a connection whose subscriptions are in force. Each is a subject, and perhaps a queue group.
func (c *client) connect(subscriptions ...string) *connection {
	const bufferSize, patience = 1 << 16, 10 * time.Minute
	socket, err := net.Dial("tcp", c.address)
	if err != nil {
		c.fail(err)
		return &connection{client: c}
	}
	c.fail(socket.SetDeadline(time.Now().Add(patience)))
	n := &connection{client: c, in: bufio.NewReaderSize(socket, bufferSize), out: bufio.NewWriterSize(socket, bufferSize)}
	n.send(`CONNECT {"verbose":false,"headers":true,"no_responders":true,"protocol":1}`)
	for _, subscription := range subscriptions {
		n.subscribe(subscription)
	}
	n.drain()
	return n
}

func (n *connection) send(format string, args ...any) {
	if n.err == nil {
		fmt.Fprintf(n.out, format+"\r\n", args...)
	}
}

func (n *connection) flush() {
	if n.err == nil {
		n.fail(n.out.Flush())
	}
}

func (n *connection) subscribe(subscription string) (id int) {
	n.subscriptions++
	n.send("SUB %s %d", subscription, n.subscriptions)
	return n.subscriptions
}

func (n *connection) publish(subject string, m message) {
	if m.reply != "" {
		subject += " " + m.reply
	}
	if m.headers == "" {
		n.send("PUB %s %d\r\n%s", subject, len(m.payload), m.payload)
		return
	}
	headers := "NATS/1.0\r\n" + m.headers + "\r\n\r\n"
	n.send("HPUB %s %d %d\r\n%s%s", subject, len(headers), len(headers)+len(m.payload), headers, m.payload)
}

// drain counts the messages that the server has for the connection, once it has handled all that was sent.
func (n *connection) drain() {
	n.send("PING")
	for m, ok := n.next(); ok; m, ok = n.next() {
		n.count(m)
	}
}

// receive waits for a message, which must be no error.
func (n *connection) receive() message {
	m, _ := n.next()
	if strings.HasPrefix(m.headers, "NATS/1.0 ") || strings.HasPrefix(m.payload, "{") && strings.Contains(m.payload, `"error"`) {
		n.fail(fmt.Errorf("the server answers %s%s", m.headers, m.payload))
	}
	return m
}

// next returns the next message, or false for the answer to a ping. It sends what is buffered only before it has to wait.
func (n *connection) next() (m message, ok bool) {
	for n.err == nil {
		if n.in.Buffered() == 0 {
			n.flush()
		}
		line, err := n.in.ReadString('\n')
		n.fail(err)
		switch verb, rest, _ := strings.Cut(strings.TrimSpace(line), " "); verb {
		case "MSG", "HMSG":
			return n.readMessage(strings.Fields(rest), verb == "HMSG"), true
		case "PONG":
			return m, false
		case "PING":
			n.send("PONG")
		case "-ERR":
			n.fail(fmt.Errorf("the server says %s", rest))
		}
	}
	return m, false
}

// readMessage takes the words "subject subscription [reply] [size of headers] size".
func (n *connection) readMessage(words []string, hasHeaders bool) (m message) {
	lastNumber := func() int {
		number, err := strconv.Atoi(words[len(words)-1])
		n.fail(err)
		words = words[:len(words)-1]
		return number
	}
	size, headersSize := lastNumber(), 0
	if hasHeaders {
		headersSize = lastNumber()
	}
	if len(words) > 2 {
		m.reply = words[2]
	}
	data := make([]byte, size+len("\r\n"))
	_, err := io.ReadFull(n.in, data)
	n.fail(err)
	m.headers, m.payload = string(data[:headersSize]), string(data[headersSize:size])
	return m
}
