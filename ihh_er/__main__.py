"""`python -m ihh_er` is the `ihh-er` command."""

from ihh_er.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
