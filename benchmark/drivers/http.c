// Usage: http. A web server on libevent. It prints its port on loopback, and serves until its standard input has a byte.
// It fails if that input ends without one.
#include <arpa/inet.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/keyvalq_struct.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void set_header(struct evhttp_request *request, const char *name, const char *value) {
  evhttp_add_header(evhttp_request_get_output_headers(request), name, value);
}

// show_fields answers with a page that links to each field of a query or a form.
static void show_fields(struct evhttp_request *request, const char *encoded) {
  struct evkeyvalq fields;
  if (!encoded || evhttp_parse_query_str(encoded, &fields) != 0) {
    evhttp_send_reply(request, HTTP_BADREQUEST, "Bad Request", NULL);
    return;
  }
  for (struct evkeyval *field = fields.tqh_first; field; field = field->next.tqe_next) {
    char *link = evhttp_encode_uri(field->value), *text = evhttp_htmlescape(field->value);
    evbuffer_add_printf(evhttp_request_get_output_buffer(request), "<a href='/search?%s=%s'>%s</a>\n", field->key, link, text);
    free(link);
    free(text);
  }
  evhttp_clear_headers(&fields);
  set_header(request, "Cache-Control", evhttp_find_header(evhttp_request_get_input_headers(request), "Cookie") ? "private" : "public");
  evhttp_send_reply(request, HTTP_OK, "OK", NULL);
}

static void search(struct evhttp_request *request, void *unused) {
  show_fields(request, evhttp_uri_get_query(evhttp_request_get_evhttp_uri(request)));
}

static void form(struct evhttp_request *request, void *unused) {
  struct evbuffer *body = evhttp_request_get_input_buffer(request);
  evbuffer_add(body, "", 1);
  show_fields(request, (char *)evbuffer_pullup(body, -1));
}

// lines sends back each line of the body as a chunk, with its number.
static void lines(struct evhttp_request *request, void *unused) {
  struct evbuffer *chunk = evbuffer_new();
  evhttp_send_reply_start(request, HTTP_OK, "OK");
  char *line;
  for (int number = 1; (line = evbuffer_readln(evhttp_request_get_input_buffer(request), NULL, EVBUFFER_EOL_ANY)); number++) {
    evbuffer_add_printf(chunk, "%d %s\n", number, line);
    evhttp_send_reply_chunk(request, chunk);
    free(line);
  }
  evhttp_send_reply_end(request);
  evbuffer_free(chunk);
}

static void redirect(struct evhttp_request *request, void *unused) {
  set_header(request, "Location", evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request)));
  evhttp_send_reply(request, HTTP_MOVETEMP, "Found", NULL);
}

static void stop(evutil_socket_t input, short events, void *base) { event_base_loopbreak(base); }

int main(void) {
  struct event_config *config = event_config_new();
  event_config_set_flag(config, EVENT_BASE_FLAG_EPOLL_USE_CHANGELIST);
  struct event_base *base = event_base_new_with_config(config);
  struct evhttp *server = evhttp_new(base);
  evhttp_set_timeout(server, 600);
  evhttp_set_cb(server, "/search", search, NULL);
  evhttp_set_cb(server, "/form", form, NULL);
  evhttp_set_cb(server, "/lines", lines, NULL);
  evhttp_set_gencb(server, redirect, NULL);
  struct evhttp_bound_socket *bound = evhttp_bind_socket_with_handle(server, "127.0.0.1", 0);
  struct sockaddr_in address;
  if (!bound || getsockname(evhttp_bound_socket_get_fd(bound), (struct sockaddr *)&address, &(socklen_t){sizeof address}) != 0) return 1;
  printf("%d\n", ntohs(address.sin_port));
  fflush(stdout);
  event_base_once(base, STDIN_FILENO, EV_READ, stop, base, NULL);
  char byte;
  return event_base_dispatch(base) != 0 || read(STDIN_FILENO, &byte, 1) != 1;
}
