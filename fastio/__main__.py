from fastio.cli import main

main()
