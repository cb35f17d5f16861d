from genekin.cli.main import main

raise SystemExit(main())
