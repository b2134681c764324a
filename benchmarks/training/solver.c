/* Sends 1 KiB and waits for the reply, through hetstage and through Redis in turn. It speaks
 * Redis's protocol itself, with one write for a request and the pop of its reply. */
#include <arpa/inet.h>
#include <hetstage.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LENGTH = 128 };

static double request[LENGTH], reply[LENGTH];
static char request_name[32], reply_name[32];
static hetstage_stage* stage;
static int redis;
static FILE* from_redis;

static void require(int condition, const char* what) {
  if (condition) return;
  fprintf(stderr, "%s\n", what);
  exit(1);
}

static void check(hetstage_status status) {
  if (status < 0) require(0, hetstage_last_error());
}

static void skip_lines(int count) {
  for (char line[256]; count > 0; --count)
    require(fgets(line, sizeof line, from_redis) && line[0] != '-', "Redis has failed");
}

static void connect_to_redis(void) {
  const struct sockaddr_in address = {
      AF_INET, htons(atoi(getenv("REDIS_PORT"))), {htonl(INADDR_LOOPBACK)}};
  redis = socket(AF_INET, SOCK_STREAM, 0);
  require(!connect(redis, (const struct sockaddr*)&address, sizeof address), "no Redis");
  setsockopt(redis, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  from_redis = fdopen(redis, "r");
  dprintf(redis, "AUTH %s\r\n", getenv("REDIS_PASSWORD"));
  skip_lines(1);
}

static void ask_redis(void) {
  char text[sizeof request + 256];
  int size = sprintf(text, "*3\r\n$5\r\nRPUSH\r\n$8\r\nrequests\r\n$%zu\r\n", sizeof request);
  memcpy(text + size, request, sizeof request);
  size += sizeof request;
  size += sprintf(text + size, "\r\nBLPOP %s 0\r\n", reply_name);
  require(write(redis, text, size) == size, "Redis has gone");
  skip_lines(5); /* The list's length; then a pair, the key's size, the key and the value's size. */
  require(fread(reply, sizeof reply, 1, from_redis) == 1, "Redis has gone");
  skip_lines(1);
}

static void ask_stage(int64_t step) {
  const int64_t shape[] = {LENGTH};
  const hetstage_array in = {HETSTAGE_ABI, 1, "f8", request, shape};
  const hetstage_array out = {HETSTAGE_ABI, 1, "f8", reply, shape};
  check(hetstage_put(stage, request_name, step, &in, NULL, HETSTAGE_FOREVER));
  check(hetstage_get(stage, reply_name, step, &out, NULL, HETSTAGE_FOREVER));
}

int main(int argc, char** argv) {
  require(argc == 3, "arguments: COUNT ROUNDS");
  const int count = atoi(argv[1]), rounds = atoi(argv[2]), copy = atoi(getenv("HETSTAGE_COPY"));
  sprintf(request_name, "request%d", copy);
  sprintf(reply_name, "reply%d", copy);
  check(hetstage_connect(NULL, NULL, 10, &stage));
  connect_to_redis();
  request[0] = copy;
  const char* go = "go";
  for (int64_t burst = -1; burst + 1 < 2 * rounds;) {
    check(hetstage_next_step(stage, &go, 1, 0, HETSTAGE_FOREVER, &burst));
    for (int64_t step = burst / 2 * count; step < (burst / 2 + 1) * count; ++step) {
      request[LENGTH - 1] = step + 0.5 * (burst % 2);
      burst % 2 ? ask_redis() : ask_stage(step);
      require(reply[0] == 2 * copy && reply[LENGTH - 1] == 2 * request[LENGTH - 1], "wrong reply");
    }
  }
  check(hetstage_close(stage));
}
