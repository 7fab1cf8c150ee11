#include "os/shield.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <sys/auxv.h>

void shield_raise(Shield *shield) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &shield->mask);
    for (int number = 1; number < SHIELDED_SIGNALS; number++)
        sigaction(number, NULL, &shield->actions[number]);
    shield->mode = float_mode_enter();
}

static const void *file_with(const void *address) {
    Dl_info info;
    return dladdr(address, &info) ? info.dli_fbase : NULL;
}

/* Another thread of the host may be setting handlers meanwhile, and those have to stay. */
static bool is_a_librarys(const struct sigaction *action) {
    const void *file = file_with((const void *)action->sa_handler);
    return file && file != file_with((const void *)getauxval(AT_PHDR)) &&
           file != file_with((const void *)shield_raise);
}

void shield_lower(const Shield *shield) {
    float_mode_leave(shield->mode);
    for (int number = 1; number < SHIELDED_SIGNALS; number++) {
        const struct sigaction *before = &shield->actions[number];
        struct sigaction now;
        sigaction(number, NULL, &now);
        if (now.sa_handler != before->sa_handler && is_a_librarys(&now)) sigaction(number, before, NULL);
    }
    pthread_sigmask(SIG_SETMASK, &shield->mask, NULL);
}
