/* SPDX-License-Identifier: BSD-3-Clause */
#include "soft/roce/common/interface.h"

#include <ifaddrs.h>
#include <netpacket/packet.h>

#include "base/error.h"

static void
survey_entry(struct roce_survey *survey, const struct ifaddrs *entry, const struct plv_gid *wanted)
{
	const struct sockaddr *address = entry->ifa_addr;

	survey->flags = entry->ifa_flags;
	if (address && address->sa_family == AF_PACKET)
		survey->type = ((const struct sockaddr_ll *)address)->sll_hatype;
	if (!address || (address->sa_family != AF_INET && address->sa_family != AF_INET6))
		return;

	const struct plv_gid gid = plv_gid_of_socket(address, &(uint16_t){ 0 });
	const unsigned int rank = wanted		  ? plv_gid_equal(&gid, wanted)
				  : plv_gid_is_ipv4(&gid) ? 3
							  : 2 - plv_gid_is_link_local(&gid);

	if (rank > survey->rank) {
		survey->rank = rank;
		survey->address = gid;
	}
}

static int
list_addresses(const char *name, const struct plv_gid *wanted, struct roce_survey *survey)
{
	struct ifaddrs *all;

	if (getifaddrs(&all) < 0)
		return plv_fail_errno("cannot list the network interfaces");
	/* An address may have a label, such as eth0:1. */
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
		if (strcspn(entry->ifa_name, ":") == strlen(name) &&
		    strncmp(entry->ifa_name, name, strlen(name)) == 0)
			survey_entry(survey, entry, wanted);
	freeifaddrs(all);
	return 0;
}

int
roce_survey_interface(const char *name, const struct plv_gid *wanted, struct roce_survey *survey)
{
	char text[PLV_GID_TEXT_SIZE];

	*survey = (struct roce_survey){ .index = if_nametoindex(name) };
	if (!survey->index || !if_indextoname(survey->index, survey->name))
		return errno == ENODEV
			       ? plv_fail(ENODEV, "there is no interface \"%s\": see `ip link`",
					  name)
			       : plv_fail_errno("cannot query %s", name);

	const int err = list_addresses(survey->name, wanted, survey);

	if (err || survey->rank)
		return err;
	return plv_fail(EADDRNOTAVAIL, "%s has no address%s%s: see `ip address show %s`", name,
			wanted ? " " : "", wanted ? plv_gid_format(wanted, text) : "", name);
}
