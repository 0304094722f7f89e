/* The card's settings and accounts, in memory that is shared through the file $STANDIN_CARD. */
#include "card.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static struct {
    card_settings settings;
    card_counts counts;
    card_context contexts[MAX_CONTEXTS];
} *card;

/* Mapped on loading, as the sandbox later shuts the file. A program that is started inside the
 * sandbox, such as a compiler, gets a blank card that it never uses. */
__attribute__((constructor)) static void map_card(void) {
    const char *path = getenv("STANDIN_CARD");
    int file = path ? open(path, O_RDWR) : -1;
    int flags = MAP_SHARED | (file < 0 ? MAP_ANONYMOUS : 0);
    card = mmap(NULL, sizeof *card, PROT_READ | PROT_WRITE, flags, file, 0);
    if (file >= 0) close(file);
}

card_settings *standin_settings(void) { return &card->settings; }
card_counts *standin_counts(void) { return &card->counts; }

/* A killed process cannot sign off, so a context lasts as long as its pid does. */
static bool is_alive(int pid) { return pid && !(kill(pid, 0) && errno == ESRCH); }

int standin_live_contexts(card_context *live) {
    int count = 0;
    for (int i = 0; i < MAX_CONTEXTS; i++)
        if (is_alive(card->contexts[i].pid)) live[count++] = card->contexts[i];
    return count;
}

static void count_context(void) {
    card_context live[MAX_CONTEXTS];
    int64_t now = standin_live_contexts(live), most;
    __sync_fetch_and_add(&card->counts.contexts, 1);
    while ((most = card->counts.most_contexts) < now)
        __sync_bool_compare_and_swap(&card->counts.most_contexts, most, now);
}

/* It takes no lock, since a process may be stopped or killed at any moment. */
card_context *standin_open_context(void) {
    if (card->settings.prohibited) return NULL;
    if (card->settings.exclusive && card->settings.other_processes) return NULL;
    int slots = card->settings.exclusive ? 1 : MAX_CONTEXTS;
    for (card_context *slot = card->contexts; slot < card->contexts + slots; slot++) {
        int owner = slot->pid;
        if (is_alive(owner) || !__sync_bool_compare_and_swap(&slot->pid, owner, getpid())) continue;
        slot->bytes = 0;
        count_context();
        return slot;
    }
    return NULL;
}

uint64_t standin_free_bytes(void) {
    card_context live[MAX_CONTEXTS];
    int64_t left = card->settings.memory_bytes;
    for (int i = standin_live_contexts(live); i--;) left -= live[i].bytes;
    return left > 0 ? left : 0;
}

int64_t standin_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}
