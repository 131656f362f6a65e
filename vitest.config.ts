import { availableParallelism } from 'node:os'
import { defineConfig } from 'vitest/config'

export default defineConfig({
  // `npm run mutants` tests a copy of the build that lacks one guard.
  resolve: { alias: process.env.TIERCEL_MUTANT ? { tiercel: process.env.TIERCEL_MUTANT } : {} },
  test: {
    include: ['{packages,examples}/*/{src,test}/**/*.test.ts', '{bench,scripts}/**/*.test.ts'],
    // Tests run the built packages as users do, through Node's own loader.
    server: { deps: { external: [/\/packages\/\w+\/dist\//] } },
    // Most files wait on servers of their own, but several time heartbeats and leases, so no core is given many.
    maxWorkers: Math.max(3, Math.floor(availableParallelism() / 2)),
    testTimeout: 30_000,
    hookTimeout: 300_000,
  },
})
