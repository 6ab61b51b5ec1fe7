"""Why a kernel is not faster: gathers `Facts` about a config, and has rules draw a verdict from them."""
