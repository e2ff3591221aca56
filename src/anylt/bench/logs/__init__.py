"""Reads the products that a program ran from its log: the vendors' formats, and what ANYLT_RECORD writes."""
