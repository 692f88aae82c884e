/* Answers requests on stdin until it closes. */
#include <stdio.h>

#include "record.h"

int main(void)
{
    while (fread(REQUEST, REQUEST_BYTES, 1, stdin) == 1) {
        next_logit = FIRST_LOGIT;
        callpolicy(ARGUMENTS);
        if (fwrite(REPLY, REPLY_BYTES, 1, stdout) != 1 || fflush(stdout)) return 1;
    }
    return 0;
}
