"""The quant arena: models write trading strategies, which are audited for leaks and scored."""
