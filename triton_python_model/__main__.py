from triton_python_model._cli import main

raise SystemExit(main())
