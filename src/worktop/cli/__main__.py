from worktop.cli import main

raise SystemExit(main())
