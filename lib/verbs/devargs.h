/* SPDX-License-Identifier: BSD-3-Clause */
/* Device strings: "KIND,key=value,...". */
#ifndef PLV_VERBS_DEVARGS_H
#define PLV_VERBS_DEVARGS_H

#include "verbs/driver.h"

#define PLV_DEVARGS_MAX_KEYS 32

/* The address that a string stands for, if it may give a host's or an interface's name. */
struct plv_named_address {
	bool is_known;
	struct plv_gid gid;
	char interface[16]; /* empty if any will do */
};

/* Spaces around each part are gone, and the kind and the keys are in lower case. */
struct plv_devargs {
	char *kind;	  /* what precedes the first comma */
	const char *port; /* all that follows "port=", as typed, or NULL */
	unsigned int count;
	struct {
		const char *key, *value;
	} pairs[PLV_DEVARGS_MAX_KEYS];
	struct plv_named_address address; /* if the driver's find_address() has been asked */
};

int plv_devargs_parse(const char *text, struct plv_devargs *args);
void plv_devargs_free(struct plv_devargs *args);

/* Declare arguments that are freed at the end of the block. */
#define PLV_DEVARGS(name) __attribute__((cleanup(plv_devargs_free))) struct plv_devargs name = { 0 }

/* Refuse a key that is not in the NULL-terminated list, naming those that are. */
int plv_devargs_check(const struct plv_devargs *args, const char *const *known);

/* The value, or NULL. */
const char *plv_devargs_get(const struct plv_devargs *args, const char *key);

/* These return 1, 0 if the key is absent (leaving the result alone), or -EINVAL. */

/* An address, which is not a multicast one. */
int plv_devargs_gid(const struct plv_devargs *args, const char *key, struct plv_gid *gid);
/* Decimal, or hexadecimal after 0x. */
int plv_devargs_uint(const struct plv_devargs *args, const char *key, uint64_t min, uint64_t max,
		     uint64_t *value);
/* One of the NULL-terminated names, in any case. */
int plv_devargs_choice(const struct plv_devargs *args, const char *key, const char *const *names,
		       unsigned int *index);

/* on, off, 1 or 0. */
int plv_devargs_switch(const struct plv_devargs *args, const char *key, bool *on);

#endif
