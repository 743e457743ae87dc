# One training run on two nodes of eight GPUs. Set the image, the claim and the overrides.
# The claim holds the videos, the run and the caches, and both pods must be able to mount it.
apiVersion: v1
kind: Service
metadata:
  name: nlvideo
spec:
  clusterIP: None  # gives each pod a name that the others can reach
  publishNotReadyAddresses: true
  selector:
    job-name: nlvideo
---
apiVersion: batch/v1
kind: Job
metadata:
  name: nlvideo
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 12  # a replaced pod resumes the run
  podReplacementPolicy: Failed  # only once the old pod has saved and gone
  template:
    spec:
      subdomain: nlvideo
      restartPolicy: Never
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch  # or each start would change every video's owner
      containers:
        - name: nlvideo
          image: registry.example.com/nlvideo:0.2.0
          command:
            - torchrun
            - --nnodes=2
            - --nproc-per-node=8
            - --node-rank=$(NODE_RANK)
            - --master-addr=nlvideo-0.nlvideo
            - --master-port=29500
            - -m
            - nlvideo
          args:
            - train
            - experiment=paper/i3d_nl_r50
            - data.root=kinetics400
            - run.dir=runs/i3d_nl_r50
            - run.workers=8
          env:
            - name: NODE_RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          resources:
            requests: {cpu: "64", memory: 256Gi}
            limits: {nvidia.com/gpu: 8}
          volumeMounts:
            - {name: workspace, mountPath: /workspace}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - name: workspace
          persistentVolumeClaim: {claimName: nlvideo}
        - name: shared-memory
          emptyDir: {medium: Memory, sizeLimit: 8Gi}  # for NCCL
