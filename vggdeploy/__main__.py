from vggdeploy.cli.main import main

main()
