"""The part of codeward that runs inside CPython. The runner trusts nothing that it sends."""
