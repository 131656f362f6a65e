// Installs and builds, so that `npm test` and `npm run demo` need no step before them.
import { execSync } from 'node:child_process'
import { statSync } from 'node:fs'

const changedAt = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0

function run(command) {
  try {
    execSync(command, { stdio: 'pipe', env: { ...process.env, TURBO_TELEMETRY_DISABLED: '1' } })
  } catch (error) {
    console.error(`${command} failed:\n${error.stdout}${error.stderr}`)
    process.exit(1)
  }
}

// npm writes the second file a moment before the first.
if (changedAt('package-lock.json') > changedAt('node_modules/.package-lock.json') + 5000) {
  console.error('Installing…')
  run('npm ci --include=dev --ignore-scripts --no-audit --no-fund')
}
run('npm run build')
